"""What `self-check` tries on the devices and in the bucket."""
