"""What explain, capacity and audit share, and how each of them prints."""
