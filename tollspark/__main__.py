from tollspark.cli import main

main()
