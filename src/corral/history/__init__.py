"""What ran, for whom and for how long. It serves people, and no decision waits for it.

The `journal` follows the engine and turns what happens into `records`. The `archive` carries them
to a child process, which alone imports the `store` and talks to the database.
"""
