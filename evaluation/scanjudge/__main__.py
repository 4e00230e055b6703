from scanjudge.cli import main

main()
