"""What happens when many different pods want nodes at once, and nodes come or go."""
