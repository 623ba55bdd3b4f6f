"""From a graph to a plan: which values go to memory, and which share a kernel."""
