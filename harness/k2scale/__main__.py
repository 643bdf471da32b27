from k2scale.cli import main

main()
