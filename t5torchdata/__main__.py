from t5torchdata.cli.app import main

main()
