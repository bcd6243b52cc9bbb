from edgeproof.cli import main

main()
