"""What several families of methods are built from."""
