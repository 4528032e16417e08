"""What follows the search: further questions about its culprits, and the immutable result."""
