"""Starting or joining Ray, running tasks on it, and the processes' threads and memory."""
