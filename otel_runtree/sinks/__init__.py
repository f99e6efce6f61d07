"""One file or folder per destination, and the retry policy that every driver applies to them."""
