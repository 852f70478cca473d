"""Storage, paths, hosts, downloads and progress: what every other folder runs on."""
