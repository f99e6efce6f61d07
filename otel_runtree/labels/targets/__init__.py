"""`labels --to`: puts labels on the spans that they are about, in a tracing backend."""
