"""Where agents run: the machine, tiles, the memory plan, compiled programs, and hosts."""
