"""Where items lie: files that are replaced whole, S3 buckets, and the scores that arrived late."""
