from arcp.cli import main

main()
