"""The live engine as `attach()` runs it: fed from a spool, in a helper process or on a thread of the agent."""
