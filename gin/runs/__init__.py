"""What a job does. Plain gin finds an included file only inside a package."""
