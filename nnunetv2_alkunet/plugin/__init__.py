"""What nnU-Net looks up: the trainers, the planner and the network that the plans name."""
