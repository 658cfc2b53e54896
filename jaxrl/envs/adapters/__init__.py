"""Other libraries' environments, behind `Environment`. Each is imported when it is asked for.

None of their auto-reset or time-limit wrappers is used. The loop resets, and a `Task` counts steps.
"""
