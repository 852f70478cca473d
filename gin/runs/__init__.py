"""What a job does. gin finds included files only inside packages."""
