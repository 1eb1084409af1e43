from facespan.cli import main

main()
