"""What a network is. Plain gin finds an included file only inside a package."""
