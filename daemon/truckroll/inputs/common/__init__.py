"""What all readers share: their result, times, the look-up of nodes, stored positions and HTTP requests."""
