"""A whole run's sizes. gin finds included files only inside packages."""
