from tfagegender.cli.main import main

main()
