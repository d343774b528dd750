from lamprey.cli import main

main()
