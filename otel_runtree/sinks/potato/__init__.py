"""The sinks for Potato's two ingest routes: the webhook, and the route that takes OTLP spans."""
