"""Each command as a function: it gathers the inputs, resumes, and publishes the outputs."""
