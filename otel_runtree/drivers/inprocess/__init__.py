"""What runs inside an agent's process.

The processor or the exporter hands each span to a `SpoolWriter`. A `Supervisor` keeps an engine running that reads the
spool, and a `Lifecycle` ties the two together, also across forks and at exit.
"""
