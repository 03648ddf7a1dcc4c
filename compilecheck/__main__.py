from compilecheck.cli.main import main

main()
