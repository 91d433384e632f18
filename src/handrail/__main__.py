from handrail._cli import main

main()
