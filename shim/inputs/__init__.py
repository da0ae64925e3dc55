"""What tasks read, in the store or on this machine, as fetch lists."""
