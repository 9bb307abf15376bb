from goalflow_ros.cli.main import main

main()
