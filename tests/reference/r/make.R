# Writes the R files that the tests read. The data are invented. Run it in this folder.
born <- as.Date("2021-01-20") + c(0, 0, 7, 7)
visits <- data.frame(
  id = c(1e5, 1e5, 100001, 100001),
  arm = factor(c("placebo", "placebo", "high", "high"), levels = c("placebo", "low", "high")),
  born = born,
  seen = born + c(30, 90, 31, 95),
  agedays = c(30L, 90L, 31L, 95L),
  z = c(0.5, -1.25, NA, 2),
  note = c("São Paulo", "a \"thin\" boy", NA, "two words")
)
write.table(visits, "spaces.txt")
write.table(visits, "commas.txt", dec = ",")
write.table(visits, "tabs.txt", sep = "\t", quote = FALSE)
write.csv2(visits, "semicolons.txt")
visits$seen <- as.POSIXct(paste(visits$seen, "00:30"), tz = "Asia/Dhaka")
visits$span <- as.difftime(visits$agedays / 7, units = "weeks")
visits$scaled <- scale(visits$agedays)
visits$sex <- structure(c(2, 2, 1, 1), labels = c(Girl = 1, Boy = 2),
                        class = c("haven_labelled", "vctrs_vctr", "double"))
class(visits) <- c("tbl_df", "tbl", "data.frame")
saveRDS(visits, "visits.rds")
sites <- data.frame(site = c("a", "b"))
model <- lm(z ~ agedays, data.frame(z = 1:3, agedays = c(1, 3, 4)))
danger <- function() stop("never run")
save(sites, visits, model, danger, file = "workspace.RData")
