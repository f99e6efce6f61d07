"""The files through which agents hand their spans to the engine, and through which the engine answers."""
