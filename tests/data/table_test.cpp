#include <fmt/format.h>

#include <algorithm>
#include <clocale>
#include <cmath>
#include <fstream>
#include <iterator>
#include <locale>
#include <random>

#include "tests/support.hpp"

namespace lamina::test::table_test {
namespace {

using Cells = std::vector<std::string>;
using Rows = std::vector<Cells>;
using Metadata = std::map<std::string, std::string>;

Table read(const std::string& bytes, const ReadTableOptions& options = {}) {
  const TemporaryFolder folder;
  std::ofstream(folder / "data.csv", std::ios::binary) << bytes;
  return read_table(folder / "data.csv", options);
}

/// Trains on all rows, by default with the target "y".
TableData prepare(const Table& table, TableOptions options = {}) {
  if (options.targets.empty()) options.targets = {"y"};
  options.test_share = 0;
  return prepare_table(table, options);
}

testing::AssertionResult refused(const std::string& bytes, const Cells& parts,
                                 const TableOptions& options = {}) {
  Cells all = parts;
  all.emplace_back("data.csv: ");
  return throws([&] { prepare(read(bytes), options); }, all);
}

/// "x,y", and `count` rows whose y alternates.
std::string column_of(int count, const std::function<std::string(int)>& cell) {
  std::string text = "x,y\n";
  for (int row = 0; row < count; ++row) text += fmt::format("{},{}\n", cell(row), row % 2);
  return text;
}

Metadata stored(const TableEncoder& encoder) {
  Model model(input(1) | identity(), {.device = Device::cpu()});
  describe_table(model, encoder);
  return model.metadata();
}

TableEncoder encoder_in(const Metadata& metadata) {
  const TemporaryFolder folder;
  write_safetensors(folder / "model", {.metadata = metadata});
  return read_table_encoder(folder / "model");
}

/// The mean of x, which for one row is the number that was read.
double number_read(const std::string& bytes, const ReadTableOptions& options = {}) {
  const TableData data = prepare(read(bytes, options), {.targets = {"x"}, .task = TableTask::regression});
  return data.encoder.in_units(Tensor::full(Shape{1, 1}, 0)).item();
}

TEST(ReadTable, NoRowIsInventedOrLost) {
  const Rows rows{{"1.5", "a"}, {"2", "b"}};
  const Table named = read("x,y\n1.5,a\n2,b");
  EXPECT_EQ(named.columns, (Cells{"x", "y"}));
  EXPECT_EQ(named.rows, rows);
  const Table marked = read("\ufeff1.5,a\n2,b\n\n");
  EXPECT_TRUE(marked.columns.empty());
  EXPECT_EQ(marked.rows, rows);
  const Table quoted = read("x,y\r\n1,\"a, \"\"b\"\"\r\nc\"\r\n\r\n2,d\r\n");
  EXPECT_EQ(quoted.rows, (Rows{{"1", "a, \"b\"\nc"}, {"2", "d"}}));
  EXPECT_EQ(quoted.lines, (std::vector<std::int64_t>{2, 5}));
  EXPECT_EQ(read("1.5,,\n2,3,a\n").rows.size(), 2);
  EXPECT_EQ(read("a,,\nb,3,4\na,5,6\n").rows.size(), 3);
  EXPECT_EQ(read("red,yes\nblue,yes\n").rows.size(), 2);
  EXPECT_EQ(read("colour,ok\nred,yes\nblue,yes\n").rows.size(), 2);
  EXPECT_EQ(read("0,1,2\n1.5,2.5,a\n").rows.size(), 1);
  EXPECT_EQ(read("x\ty\tz\n\t\t1\n").rows, (Rows{{"", "", "1"}}));
}

TEST(ReadTable, OptionsSettleWhatWouldBeAGuess) {
  EXPECT_TRUE(refused("y,2020\n1,2\n", {"line 1", "header"}));
  EXPECT_EQ(read("y,2020\n1,2\n", {.header = true}).columns, (Cells{"y", "2020"}));
  EXPECT_TRUE(refused("x;y\n3.750;a\n", {"line 2", "'3.750'", "decimal"}));
  EXPECT_EQ(number_read("x;y\n3.750;a\n", {.decimal = ','}), 3750);
  EXPECT_TRUE(refused("Made in May, by me\nx,y,z\n1,2,3\n", {"line 1 has 2 cells", "skip"}));
  EXPECT_EQ(read("Made in May, by me\nx,y,z\n1,2,3\n", {.skip_lines = 1}).lines[0], 3);
  EXPECT_TRUE(refused("x y\na b\n", {"separator"}));
  EXPECT_EQ(read("x y\n1 b\n", {.separator = ' '}).columns, (Cells{"x", "y"}));
}

TEST(ReadTable, ReadsNumbersAsTheyAreWritten) {
  EXPECT_EQ(number_read("x,y\n3.750,a\n"), 3.75);
  EXPECT_EQ(number_read("x,y\n\"1,234,567.5\",a\n"), 1234567.5);
  EXPECT_EQ(number_read("x;y\n-1.234,5;a\n"), -1234.5);
  EXPECT_EQ(number_read("x;y\n1\u202f234;a\n"), 1234);
  EXPECT_EQ(number_read("x;y\n0,125;a\n"), 0.125);
  EXPECT_EQ(number_read("x;y\n+1,5E-1;a\n"), 0.15);
  for (const char* cell : {"1,23.5", "1.2.3", "--1", "inf", "1e999", "0x10", "5%", "1 2"}) {
    EXPECT_TRUE(refused(fmt::format("x;y\n1.5;a\n2.5;b\n{};a\n", cell), {"line 4", cell}));
  }
}

TEST(ReadTable, IgnoresTheLocale) {
  struct DecimalComma : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
  };
  const std::locale before = std::locale::global(std::locale(std::locale::classic(), new DecimalComma));
  std::setlocale(LC_ALL, "de_DE.UTF-8");  // the C library's too, where it is installed
  EXPECT_EQ(number_read("x,y\n1.5,a\n"), 1.5);
  std::locale::global(before);
}

TEST(ReadTable, NamesTheCauseOfAFault) {
  EXPECT_TRUE(refused("", {"empty"}));
  EXPECT_TRUE(refused("x,y\n", {"no rows"}));
  EXPECT_TRUE(refused("x,y\n1,a\n2\n", {"line 3 has 1 cells"}));
  EXPECT_TRUE(refused("x,y\n1,5,a\n2,5,b\n", {"line 1 has 2 cells", "line 2 has 3"}));
  EXPECT_TRUE(refused("x,y,\n1,a,\n2,b,c\n", {"line 3, column 3", "nameless"}));
  EXPECT_TRUE(refused("x,y\n1,a\n2,\"b\n3,c\n", {"line 3", "never closed"}));
  EXPECT_TRUE(refused("x,y\n1,\"5\" disk\n", {"line 2", "quote"}));
  EXPECT_TRUE(refused(std::string("PK\3\4\0\0", 6), {"isn't text"}));
  EXPECT_TRUE(refused(std::string("\xff\xfex\0,", 5), {"isn't text"}));
  EXPECT_TRUE(throws([] { read_table("absent.csv"); }, {"absent.csv", "can't open"}));
}

TEST(ReadTable, RefusesWhatIsPastItsLimits) {
  EXPECT_EQ(read("x,y\n1," + std::string(65536, 'a')).rows[0][1].size(), 65536);
  EXPECT_TRUE(refused("x,y\n1," + std::string(65537, 'a'), {"line 2", "65536 bytes"}));
  EXPECT_TRUE(refused("x,y\n1,\"" + std::string(200000, 'a'), {"line 2", "65536 bytes"}));
  EXPECT_TRUE(refused("x,y\n" + std::string(10000, ',') + "a", {"line 2", "10000 columns"}));
  EXPECT_TRUE(refused(column_of(1001, [](int row) { return fmt::format("n{}", row); }),
                      {"line 1002", "1000 categories"}, {.categorical = {"x"}}));
  const TemporaryFolder folder;
  std::ofstream(folder / "huge.csv").put('x');
  std::filesystem::resize_file(folder / "huge.csv", 500'000'001);
  EXPECT_TRUE(throws([&] { read_table(folder / "huge.csv"); }, {"500000000 bytes"}));
}

/// One of the ways in which programs save a table. Its text is Latin-1, and its numbers are plain.
class Resaving {
 public:
  explicit Resaving(unsigned seed) : random_(seed) {}

  std::string operator()(const Rows& rows, bool header) {
    const std::string padding(pick(2) ? rows[0].size() - 1 : 0, separator_), trailing(pick(3), separator_);
    const bool index = header && pick(2);
    std::string text = pick(3) ? "" : fmt::format("sep={}{}", separator_, line_end_);
    for (int titles = pick(3); titles > 0; --titles) text += cell("Survey, part 2") + padding + line_end_;
    for (std::size_t row = 0; row < rows.size(); ++row) {
      if (pick(8) == 0) text += padding + line_end_;
      if (index) text += cell(row == 0 ? "" : std::to_string(row - 1)) + separator_;
      for (const std::string& value : rows[row]) text += cell(value) + separator_;
      text.pop_back();
      text += trailing + (row + 1 < rows.size() || pick(2) ? line_end_ : "");
    }
    return encoded(text, pick(5));
  }

 private:
  int pick(int choices) { return static_cast<int>(random_() % choices); }

  std::string cell(std::string text) const {
    if (!text.empty() && text.find_first_not_of("0123456789.") == std::string::npos) {
      const std::size_t point = std::min(text.find('.'), text.size());
      if (point < text.size()) text[point] = decimal_;
      if (point > 3) text.insert(point - 3, thousands_);
    }
    return quote_all_ || text.find(separator_) != std::string::npos ? '"' + text + '"' : text;
  }

  static std::string encoded(const std::string& latin1, int encoding) {
    std::string bytes = Cells{"", "", "\ufeff", "\xff\xfe", "\xfe\xff"}[encoding];
    for (const char letter : latin1) {
      const auto code = static_cast<unsigned char>(letter);
      if (encoding >= 3) {
        bytes += encoding == 3 ? std::string{letter, '\0'} : std::string{'\0', letter};
      } else if (encoding == 0 || code < 0x80) {
        bytes += letter;
      } else {
        bytes += {static_cast<char>(0xc0 | code >> 6), static_cast<char>(0x80 | (code & 0x3f))};
      }
    }
    return bytes;
  }

  std::mt19937 random_;
  char separator_ = ",;\t|"[pick(4)];
  char decimal_ = ".,"[pick(2)];
  std::string thousands_ = Cells{"", decimal_ == '.' ? "," : ".", "'", "\xa0"}[pick(4)];
  std::string line_end_ = Cells{"\n", "\r\n", "\r"}[pick(3)];
  bool quote_all_ = pick(2);
};

TEST(ReadTable, ResavedFormsGiveTheSameData) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const bool header = seed % 3 != 0;
    Table clean{.columns = header ? Cells{"length", "mass in g", "town", "y"} : Cells{}};
    Rows latin1 = header ? Rows{clean.columns} : Rows{};
    for (int row = 0; row < 12; ++row) {
      const std::size_t town = random() % 4;
      Cells cells{fmt::format("{}.{}", random() % 2000, random() % 100), std::to_string(random() % 9000),
                  Cells{"Malm\xf6", "Bath, UK", "Oslo", ""}[town], row % 2 ? "yes" : "no"};
      if (random() % 6 == 0) cells[1] = "NA";
      latin1.push_back(cells);
      if (town == 0) cells[2] = "Malm\u00f6";
      clean.rows.push_back(cells);
    }
    const TableOptions options{.targets = {header ? "y" : "4"}};
    const TableData expected = prepare_table(clean, options);
    const TableData actual = prepare_table(read(Resaving(seed)(latin1, header)), options);
    ASSERT_EQ(stored(actual.encoder), stored(expected.encoder));
    for (const int field : {0, 1}) {
      ASSERT_TRUE(same(actual.train.fields()[field], expected.train.fields()[field]));
      ASSERT_TRUE(same(actual.test.fields()[field], expected.test.fields()[field]));
    }
  }
}

TEST(WriteTable, TextStaysText) {
  const TemporaryFolder folder;
  const auto written = [&](const Table& table) {
    write_table(folder / "out.csv", table);
    std::ifstream file(folder / "out.csv");
    return std::string(std::istreambuf_iterator<char>(file), {});
  };
  EXPECT_EQ(written({{"=a", "b"}, {{"-1.5", "-1+2"}, {"\t@c", "x,\"y\"\n"}, {"1,234", ""}}}),
            "\"'=a\",\"b\"\n-1.5,\"'-1+2\"\n\"'\t@c\",\"x,\"\"y\"\"\n\"\n\"1,234\",\"\"\n");
  EXPECT_EQ(written({{}, {{"1,5", "+a"}}, ','}), "1,5;\"'+a\"\n");
}

TEST(PrepareTable, FitsTheTrainingRowsOnly) {
  const Table table = read("x,town,y\n1,b,10.5\n3,,20.5\nNA,a,15.5\n7,a,\n,,1\n102,c,30.5\n");
  const TableData data =
      prepare_table(table, {.targets = {"y"}, .test_share = 0.25, .split = {.shuffle = false}});
  EXPECT_EQ(data.skipped, 2);
  EXPECT_EQ(data.test_rows, std::vector<std::int64_t>{5});
  // x, x is missing, then town is missing, a, b.
  EXPECT_TRUE(
      same(data.train.fields()[0], tensor_of({3, 5}, {-1, 0, 0, 0, 1, 1, 0, 1, 0, 0, 0, 1, 0, 1, 0})));
  EXPECT_TRUE(same(data.test.fields()[0], tensor_of({1, 5}, {100, 0, 0, 0, 0})));
  const double unit = std::sqrt(1.5);
  EXPECT_TRUE(near(data.train.fields()[1], tensor_of({3, 1}, {-unit, unit, 0}), 1e-6));
  EXPECT_TRUE(near(data.encoder.in_units(data.test.fields()[1]), tensor_of({1, 1}, {30.5}), 1e-6));
  EXPECT_TRUE(same(prepare(read("x,y\n0.1,a\n0.1,b\n0.1,a\n")).train.fields()[0], Tensor::full({3, 1}, 0)));
}

TEST(PrepareTable, ChoosesTheTask) {
  const Table table = read("x,n,r,p,q\n1,10,0.5,1,no\n2,9.0,1,0,TRUE\n4,9,2,1,1\n");
  const TableData classes = prepare(table, {.targets = {"n"}, .drop = {"q"}});
  EXPECT_EQ(classes.encoder.classes(), (Cells{"9", "10"}));
  EXPECT_TRUE(same(classes.train.fields()[1], list_of({1, 0, 0})));
  const TableData labels = prepare(table, {.targets = {"q", "p"}});
  EXPECT_EQ(labels.encoder.task(), TableTask::multi_label);
  EXPECT_TRUE(same(labels.train.fields()[1], tensor_of({3, 2}, {0, 1, 1, 0, 1, 1})));
  const TableData vectors = prepare(table, {.targets = {"r", "n"}});
  EXPECT_TRUE(near(vectors.encoder.in_units(vectors.train.fields()[1]),
                   tensor_of({3, 2}, {0.5, 10, 1, 9, 2, 9}), 1e-6));
  EXPECT_EQ(prepare(table, {.targets = {"r"}}).encoder.task(), TableTask::regression);
  EXPECT_EQ(prepare(table, {.targets = {"n"}, .task = TableTask::regression}).encoder.output_size(), 1);
  EXPECT_TRUE(throws([&] { prepare(table, {.targets = {"n"}, .task = TableTask::multi_label}); },
                     {"line 2", "label"}));
  EXPECT_TRUE(refused("x,y\n1,a\n2,a\n", {"same in every row"}));
}

TEST(PrepareTable, MakesNoCategoriesByAccident) {
  const auto stray = [](int row) { return row == 70 ? "oops" : std::to_string(row * 3); };
  EXPECT_TRUE(refused(column_of(99, stray), {"line 72, column 1 ('x')", "'oops'"}));
  EXPECT_TRUE(refused(column_of(99, stray), {"line 72", "'oops'"}, {.targets = {"x"}}));
  EXPECT_TRUE(
      refused(column_of(30, [](int row) { return row % 5 ? "-" : std::to_string(row); }), {"line 3"}));
  const std::string names = column_of(60, [](int row) { return fmt::format("name {}", row); });
  EXPECT_TRUE(refused(names, {"no column is left", "'x' (too many different texts)"}));
  EXPECT_EQ(prepare(read(names), {.categorical = {"x"}}).encoder.input_size(), 60);
  const std::string count = column_of(30, [](int row) { return std::to_string(row); });
  EXPECT_TRUE(refused(count, {"no column is left", "'x' (it numbers the rows)"}));
  EXPECT_EQ(prepare(read(count), {.numeric = {"x"}}).encoder.input_size(), 1);
}

/// What an encoder makes of x, in its own units.
Tensor numbers_of(const Cells& cells, TableOptions options = {}) {
  options.targets = {"x"};
  options.task = TableTask::regression;
  const TableData data = prepare(
      read(column_of(static_cast<int>(cells.size()), [&](int row) { return '"' + cells[row] + '"'; })),
      options);
  return data.encoder.in_units(data.train.fields()[1]).reshape({data.train.size()});
}

TEST(PrepareTable, LeavesOutNamesAndIdentifiersWithOneNotice) {
  std::string text = "PassengerId,y,Name,Sex,Ticket,Fare\n";
  for (int row = 0; row < 60; ++row) {
    text += fmt::format("{},{},\"Name {}, Mr.\",{},{}{},{}\n", 892 + row, row % 2, row,
                        row % 3 ? "male" : "female", row % 4 ? "" : "PC ", 17000 + 7 * row, 7.25 * row);
  }
  Cells notices;
  const TableData data =
      prepare(read(text), {.notify = [&](const std::string& notice) { notices.push_back(notice); }});
  EXPECT_EQ(data.encoder.input_size(), 3);
  ASSERT_EQ(notices.size(), 1);
  for (const char* name : {"left out 'PassengerId'", "'Name'", "'Ticket'"})
    EXPECT_NE(notices[0].find(name), std::string::npos) << notices[0];
}

TEST(PrepareTable, ListsEveryFaultInOneError) {
  EXPECT_TRUE(refused("a,b,y\n1,01/02/2024,p\n2,03/04/2024,q\n3x,05/06/2024,p\n4,07/08/2024,q\n",
                      {"line 4, column 1", "line 2, column 2"}));
}

TEST(PrepareTable, TellsMissingCellsFromWords) {
  EXPECT_EQ(prepare(read("x,y\n1,Na\n2,K\n3,Ca\n4,NA\n")).encoder.classes(), (Cells{"Ca", "K", "Na"}));
  EXPECT_EQ(prepare(read("x,y\n1,None\n2,Some\n")).encoder.classes(), (Cells{"None", "Some"}));
  const TableEncoder listed = prepare(read("x,y\n1,NA\n-,EU\n3,EU\n4,-\n"), {.missing = Cells{"-"}}).encoder;
  EXPECT_EQ(listed.classes(), (Cells{"EU", "NA"}));
  EXPECT_TRUE(same(encoder_in(stored(listed)).dataset(read("x,y\n3,NA\n")).fields()[1], list_of({1})));
  EXPECT_TRUE(near(numbers_of({"1", "None", "3"}), list_of({1, 3}), 1e-6));
}

TEST(PrepareTable, ReadsPercentagesMoneyAndDates) {
  EXPECT_TRUE(near(numbers_of({"5%", "12.5 %", "0"}), list_of({5, 12.5, 0}), 1e-6));
  EXPECT_TRUE(near(numbers_of({"$1,100.50", "-$3", "($20)"}), list_of({1100.5, -3, -20}), 1e-6));
  EXPECT_TRUE(throws([] { numbers_of({"$1", "$2", "€3"}); }, {"line 4", "in $"}));
  // In days since 1970.
  const Tensor days = list_of({19754, 19782, 19783.5});
  for (const Cells& dates :
       {Cells{"2024-02-01", "2024-02-29", "2024-03-01T13:00:00+01:00"},
        Cells{"01.02.2024", "29.02.2024", "01.03.2024 12:00"}, Cells{"2/1/24", "2/29/24", "3/1/24 12:00 PM"},
        Cells{"1 Feb 2024", "February 29, 2024", "2024/03/01 12:00"}})
    EXPECT_TRUE(near(numbers_of(dates), days, 1e-9)) << dates[0];
  const Cells unclear{"01/02/2024", "01/03/2024"};
  EXPECT_TRUE(throws([&] { numbers_of(unclear); }, {"line 2", "day or the month"}));
  EXPECT_TRUE(near(numbers_of(unclear, {.day_first = true}), list_of({19754, 19783})));
  EXPECT_TRUE(near(numbers_of(unclear, {.day_first = false}), list_of({19724, 19725})));
}

TEST(PrepareTable, TakesRangesAsCategoriesAndColumnsWithoutANameOfTheirOwn) {
  EXPECT_EQ(prepare(read("x,y\n1,18-24\n2,25-34\n3,65+\n")).encoder.classes(),
            (Cells{"18-24", "25-34", "65+"}));
  for (const std::string header : {"a,a,y", "a,,y"}) {
    const Table table = read(header + "\n1,30,p\n3,10,q\n");
    EXPECT_TRUE(same(prepare(table).encoder.features(table), tensor_of({2, 2}, {-1, 1, 1, -1}))) << header;
  }
}

TEST(ReadTable, ReadsBareQuotesAndAlignedColumns) {
  EXPECT_EQ(read("x\ty\n1\t36\" screen\n2\t40\" screen\n").rows,
            (Rows{{"1", "36\" screen"}, {"2", "40\" screen"}}));
  EXPECT_EQ(read("   x     y\n 1.5     a\n12.25    b\n").rows, (Rows{{"1.5", "a"}, {"12.25", "b"}}));
  EXPECT_EQ(read("body mass   town\n3           New York\n4           Oslo\n").rows,
            (Rows{{"3", "New York"}, {"4", "Oslo"}}));
}

TEST(ReadTable, SplitsAtSingleSpacesOnlyBetweenReals) {
  EXPECT_EQ(read("1.5e+00 -2.5e-01 3\n4.0e+00 5.0e+00 6\n").rows,
            (Rows{{"1.5e+00", "-2.5e-01", "3"}, {"4.0e+00", "5.0e+00", "6"}}));
  EXPECT_EQ(read("x y\n1.5 2.5\n").rows, (Rows{{"1.5", "2.5"}}));
  EXPECT_EQ(read("x y\n1 2\n2.5 0\n").rows, (Rows{{"1", "2"}, {"2.5", "0"}}));
  EXPECT_EQ(read("unit price\n1 234.5\n").rows, Rows{{"1 234.5"}});
  EXPECT_EQ(read("x\ty\n1.5\t2.5\n\tNew York\n").rows, (Rows{{"1.5", "2.5"}, {"", "New York"}}));
  EXPECT_EQ(read("home town\nNew York\n").rows, Rows{{"New York"}});
}

TEST(PrepareTable, LeavesOutALastRowOfTotals) {
  const std::string rows = "name,x,y\na,1.5,10\nb,2.5,20\na,4,35\n";
  std::string notice;
  EXPECT_EQ(
      prepare(read(rows + "Total,8,65\n"), {.notify = [&](const std::string& given) { notice = given; }})
          .train.size(),
      3);
  EXPECT_NE(notice.find("line 5 (the totals"), std::string::npos) << notice;
  EXPECT_EQ(prepare(read(rows + "Total,7,50\n")).train.size(), 4);
  EXPECT_EQ(prepare(read(rows + "b,8,50\n")).train.size(), 4);
}

TEST(TableEncoder, ForgivesACategorysCaseAndSpacesAndCountsTheUnseen) {
  const TableEncoder encoder = prepare(read("x,y\nMALE,p\nNew York,q\nOK,p\nok,q\nÉ,p\n")).encoder;
  std::string warning;
  const Tensor features =
      encoder.features({{"x"}, {{"male"}, {"new\u00a0york\u00a0"}, {"ok"}, {"é"}, {"Ok"}, {"other"}}},
                       [&](const std::string& given) { warning = given; });
  EXPECT_TRUE(same(features, tensor_of({6, 5}, {1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 1, 0,
                                                0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0})));
  EXPECT_NE(warning.find("2 in 'x', such as 'Ok'"), std::string::npos) << warning;
}

TEST(PrepareTable, ALargeSetOfManyCategoriesHasTheSameSamples) {
  const TableData data =
      prepare(read(column_of(5000, [](int row) { return fmt::format("c{:03}", row % 1000); })));
  std::vector<double> expected(1000);
  expected[321] = 1;
  for (const Tensor& row : {data.train.read(4321, 1)[0], data.train.fields()[0].rows(4321, 1)})
    EXPECT_TRUE(same(row, tensor_of({1, 1000}, expected)));
  EXPECT_EQ(data.train.read(4321, 1)[1].item(), 1);
}

TEST(PrepareTable, ForgivesCaseAndSpacesUnlessAmbiguous) {
  const std::string text = "Body Mass,ab,AB\n1,2,3\n2,3,4\n";
  EXPECT_EQ(prepare(read(text), {.targets = {" body  mass"}}).encoder.targets(), Cells{"Body Mass"});
  EXPECT_EQ(prepare(read(text), {.targets = {"AB"}}).encoder.targets(), Cells{"AB"});
  EXPECT_TRUE(refused(text, {"'Ab' could mean column 2 or 3"}, {.targets = {"Ab"}}));
  EXPECT_TRUE(refused(text, {"no column is called 'y'", "'Body Mass', 'ab'"}));
  EXPECT_TRUE(refused("x,y,y\n1,2,a\n", {"column 2 or 3"}));
  EXPECT_TRUE(refused(",1,2\n,3,4\n", {"column 1 is empty"}, {.targets = {"2"}}));
  EXPECT_TRUE(refused("1,2\n3,4\n", {"no header", "1 to 2"}));
  const TableEncoder encoder = prepare(read(text), {.targets = {"Body Mass"}}).encoder;
  EXPECT_TRUE(throws([&] { encoder.features({{"ab"}, {{"1"}}}); }, {"either of two"}));
}

TEST(TableEncoder, FindsTheColumnsOfNewRows) {
  const TableEncoder named = prepare(read("a,y,b\n1,p,TRUE\n3,q,FALSE\n")).encoder;
  const Tensor expected = tensor_of({1, 3}, {2, 0, 1});
  EXPECT_TRUE(same(named.features(read("B;note;a\nTrue;hello;4,0\n")), expected));
  EXPECT_TRUE(same(named.features({{"b", "a"}, {{"maybe", ""}}}), tensor_of({1, 3}, {0, 0, 0})));
  EXPECT_TRUE(throws([&] { named.features({{"a"}, {{"4"}}}); }, {"no column is called 'b'"}));
  EXPECT_TRUE(throws([&] { named.features({{"a", "b"}, {{"4"}}}); }, {"row 1 has 1 cells"}));
  EXPECT_TRUE(throws([&] { named.features({{"a", "b"}, {{"1e300", ""}}}); }, {"row 1, column 1", "too far"}));
  EXPECT_TRUE(throws([&] { named.dataset(read("a,y,b\n1,r,true\n")); }, {"line 2", "no known class"}));

  const TableEncoder numbered = prepare(read("1,p,true\n3,q,false\n"), {.targets = {"2"}}).encoder;
  EXPECT_TRUE(same(numbered.features(read("4,q,true\n")), expected));
  EXPECT_TRUE(same(numbered.features(read("4,true\n")), expected));
  EXPECT_TRUE(throws([&] { numbered.features(read("0,4,q,true\n")); }, {"4 columns"}));
}

// Every release must read this text.
const std::string version_1 = R"({"version": 1, "task": "regression", "numbered_columns": 0,
  "features": [{"name": "x", "categories": [], "mean": 2, "deviation": 4, "marks_missing": true},
               {"name": "c", "categories": ["5", "b"], "mean": 0, "deviation": 1, "marks_missing": false}],
  "targets": [{"name": "y", "categories": [], "mean": 100, "deviation": 10, "marks_missing": false}]})";

TEST(TableEncoder, OpensVersion1) {
  const TableEncoder encoder = encoder_in({{"lamina.table", version_1}});
  EXPECT_TRUE(same(encoder.features({{"x", "c"}, {{"4", "5.0"}, {"?", "b"}}}),
                   tensor_of({2, 4}, {0.5, 0, 1, 0, 0, 1, 0, 1})));
  EXPECT_EQ(encoder.in_units(tensor_of({1, 1}, {-1.5})).item(), 85);
  // It keeps its rules, also when it is saved again.
  EXPECT_TRUE(same(encoder_in(stored(encoder)).features({{"x", "c"}, {{"Na", "B"}}}),
                   tensor_of({1, 4}, {0, 1, 0, 0})));
  EXPECT_TRUE(throws([&] { encoder.features({{"x", "c"}, {{"None", "b"}}}); }, {"'None'"}));
}

TEST(TableEncoder, OpensVersion2) {
  const TableEncoder encoder = encoder_in({{"lamina.table", R"({
    "version": 2, "task": "classification", "numbered_columns": 0, "missing": ["-"],
    "features": [{"name": "p", "cells": "numbers", "unit": "%", "categories": [], "mean": 2, "deviation": 4,
                  "marks_missing": true},
                 {"name": "d", "cells": "dates, day first", "unit": "", "categories": [], "mean": 19750,
                  "deviation": 2, "marks_missing": false}],
    "targets": [{"name": "y", "cells": "text", "unit": "", "categories": ["EU", "NA"], "mean": 0,
                 "deviation": 1, "marks_missing": false}]})"}});
  const Dataset data = encoder.dataset({{"p", "d", "y"}, {{"4%", "01/02/2024", "NA"}, {"-", "", "eu"}}});
  EXPECT_TRUE(same(data.fields()[0], tensor_of({2, 3}, {0.5, 0, 2, 0, 1, 0})));
  EXPECT_TRUE(same(data.fields()[1], list_of({1, 0})));
}

TEST(TableEncoder, RefusesOtherDescriptions) {
  const auto open_with = [](const std::string& part, const std::string& instead) {
    const std::string text = std::string(version_1).replace(version_1.find(part), part.size(), instead);
    return [text] { return encoder_in(Metadata{{"lamina.table", text}}); };
  };
  EXPECT_TRUE(throws(open_with("1", "3"), {"newer release"}));
  EXPECT_TRUE(throws(open_with("{", ""), {"damaged"}));
  EXPECT_TRUE(throws(open_with("4", "0"), {"damaged"}));
  EXPECT_TRUE(throws(open_with("regression", "classification"), {"damaged"}));
  EXPECT_TRUE(throws([] { return encoder_in(Metadata{}); }, {"lamina.table"}));
}

DEVICE_TEST(TableEncoder, PredictsFromASavedModel) {
  const TemporaryFolder folder;
  const Table table = read("x,y,p,q\n1,10.5,0,1\n3,20.5,1,0\n");
  // The outputs are x standardised, and then its negative.
  const auto predicted = [&](const TableOptions& options) {
    const TableEncoder fitted = prepare(table, options).encoder;
    const auto network = input(1) | linear(fitted.output_size(), {.bias = false});
    Model trained(network, {.device = device});
    trained.parameter("0.weight").set(tensor_of({2, 1}, {1, -1}, DType::f32).rows(0, fitted.output_size()));
    describe_table(trained, fitted);
    trained.save(folder / "model.safetensors");

    const TableEncoder encoder = read_table_encoder(folder / "model.safetensors");
    Model model(network, {.device = device});
    model.load(folder / "model.safetensors");
    return encoder.predict(model, {{"x"}, {{"2,5"}}, ','});
  };
  const Table value = predicted({.targets = {"y"}, .drop = {"p", "q"}});
  EXPECT_EQ(value.columns, (Cells{"x", "predicted y"}));
  EXPECT_EQ(value.rows, (Rows{{"2,5", "18"}}));
  EXPECT_EQ(predicted({.targets = {"y"}, .drop = {"p", "q"}, .categorical = {"y"}}).rows,
            (Rows{{"2,5", "10,5", "0,7311"}}));
  EXPECT_EQ(predicted({.targets = {"p", "q"}, .drop = {"y"}}).rows,
            (Rows{{"2,5", "1", "0,6225", "0", "0,3775"}}));
}

}  // namespace
}  // namespace lamina::test::table_test
