"""What is kept of each Node, Job and Pod, and which nodes an event touches."""
