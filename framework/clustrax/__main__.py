from clustrax.cli import main

main()
