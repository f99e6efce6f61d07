"""Access to what is stored beside or in place of a folder of items: S3 buckets, and scores that arrived late."""
