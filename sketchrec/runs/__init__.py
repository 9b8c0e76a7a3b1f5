"""What training leaves on disk, and the rules that keep runs apart."""
