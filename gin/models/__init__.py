"""What a network is. gin finds included files only inside packages."""
