"""The driver that runs inside an agent's process.

The processor or the exporter appends to an `EventQueue`. A `Worker` thread passes the events to an `EventHandler`,
which feeds the live `Pipeline`. A `Lifecycle` starts and stops them, also across forks, and `ExitHooks` has it flush
when the process ends abruptly.
"""
