"""Numbers alone: counting problems, their bounds, searches and simulation."""
