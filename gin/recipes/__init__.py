"""A whole run's sizes. Plain gin finds an included file only inside a package."""
