"""Makes nnU-Net find the plugin."""
