"""What operators ask about a fleet: why a pod waits, how many seats there are, and what has drifted."""
