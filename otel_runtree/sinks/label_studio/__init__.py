"""Label Studio as a target: its API, the labelling config for our questions, and the sink."""
