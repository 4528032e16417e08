from bisect_ort.cli.main import main

main()
