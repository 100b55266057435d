from skyshot.cli import main

main()
