"""Reading run folders, and making tables and figures of them."""
