"""What controllers and admission plugins make of a pod template."""
