"""One reader a format. A reader maps a `Listing` to `Example`s."""
