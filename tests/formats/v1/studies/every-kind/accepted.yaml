# Written by `edgeproof accept`. Review it, delete what you do not accept, and commit it.
# Each cause is accepted for the characters or inputs under it, and fails when it hits any other.
checks:
  port:
    character-dropped:
      characters:
      - U+2603 # SNOWMAN
